"""Where type checkers find `DistArray`'s operators and methods: in the stub beside this file."""


class Signatures:
    """Empty when the program runs. The methods are made by functions, which hides their types."""
