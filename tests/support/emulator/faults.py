"""What stops the GPU, and with it the program."""


class Fault(Exception):
    """The kernel did what a GPU would get wrong."""


class Unknown(Fault):
    def __init__(self):
        super().__init__("the emulator does not know this instruction")
