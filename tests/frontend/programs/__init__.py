"""Small programs of one vector. Each public function must do what it does in plain Python."""
