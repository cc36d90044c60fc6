from socket import socket
from typing import Any

from hiredis import Reader

class RespSocket:
    sock: socket
    reader: Reader
    def __init__(self, sock: socket, spins: bool) -> None: ...
    def request(self, command: tuple[object, ...]) -> Any: ...
    def reply(self) -> Any: ...
