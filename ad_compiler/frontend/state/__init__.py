"""What a variable can hold while a program is evaluated, and how two paths' values are joined."""
