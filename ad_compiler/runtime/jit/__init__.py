"""`compile`: one launcher for each signature, and the guards that choose among them."""
