"""How the user's code is compiled, and the hooks that it then calls."""
