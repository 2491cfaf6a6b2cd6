import os
import pty
import select
import subprocess
from contextlib import contextmanager

from harness.commands import WAIT_SECONDS, Runnel


@contextmanager
def prompt(address, home):
    """Yields a function that types at the next prompt, and waits for some text."""
    screen, terminal = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *Runnel.at(address).prefix, "sql"]
    environment = os.environ | {"HOME": str(home), "TERM": "xterm"}
    unread = b""

    def await_text(text):
        nonlocal unread
        while text.encode() not in unread:
            assert select.select([screen], [], [], WAIT_SECONDS)[0], f"no {text!r} in {unread!r}"
            unread += os.read(screen, 4096)
        unread = unread.partition(text.encode())[2]

    def converse(keys, *expected):
        os.write(screen, keys.encode())
        for text in [*expected, "runnel> "]:
            await_text(text)

    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment) as process:
        try:
            await_text("runnel> ")
            yield converse
            os.write(screen, b"\x04")
            assert process.wait(WAIT_SECONDS) == 0
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)


def test_the_prompt_takes_several_lines_outlives_an_error_and_remembers(node_address, tmp_path):
    with prompt(node_address, tmp_path) as converse:
        converse("SHOW TPOICS;\r", 'did you mean "TOPICS"?')
        pasted = "CREATE TOPIC t WITH (\r'table' = 'a;\rb'\r);"
        converse(f"\x1b[200~{pasted}\x1b[201~\r", ");", "\x1b[?2004l")
        converse("SHOW TOPICS;\r", "TopicName", r"{table=a;\nb}")

    with prompt(node_address, tmp_path) as converse:
        up_arrow = "\x1b[A"
        converse(f"{up_arrow}\r", "TopicConfigs")
