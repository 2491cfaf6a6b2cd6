import json
from dataclasses import dataclass

from .commands import Json, run


@dataclass
class Answer:
    status: int
    text: str

    @property
    def json(self) -> Json:
        parsed: Json = json.loads(self.text)
        return parsed

    def refuses(self, status: int, cause: str) -> bool:
        return self.status == status and cause in self.json["error"]


def curl(url: str, *flags: str, stdin: str = "") -> Answer:
    text, _, status = run("curl", "-sS", "--write-out", "\n%{http_code}", url, *flags, stdin=stdin).rpartition("\n")
    return Answer(int(status), text)


def post(url: str, body: str, kind: str, *flags: str) -> Answer:
    return curl(url, "--data-binary", "@-", "--header", f"Content-Type: {kind}", *flags, stdin=body)
