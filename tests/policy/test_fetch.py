"""`rtcore fetch` through the hosts' real libraries, against a stand-in on loopback."""

import base64
import hashlib
import json
import socket
import threading
import tomllib
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import google_crc32c
import pytest
from huggingface_hub import constants

import policy
from policy.loading import load_configured
from rtcore.cli import main
from rtcore.config_file import load_config
from tests.policy.published import TOKENIZER, lerobot_folder, orbax_folder

COMMIT = "a" * 40


class Host(BaseHTTPRequestHandler):
    """Both hosts. The server's `files` are every bucket's and every repository's."""

    def do_GET(self):
        url, files = urlsplit(self.path), self.server.files
        if url.path.startswith("/api/models/"):
            siblings = [{"rfilename": name} for name in files]
            return self.send(
                json.dumps({"id": "a/b", "sha": COMMIT, "siblings": siblings}).encode()
            )
        if url.path.endswith("/o"):
            (prefix,) = parse_qs(url.query)["prefix"]
            items = [listing(name, data) for name, data in files.items() if name.startswith(prefix)]
            return self.send(json.dumps({"items": items}).encode())
        name = unquote(url.path).split("/o/")[-1].split(f"/{COMMIT}/")[-1]
        if name not in files or name in self.server.refused:
            return self.send(b"{}", 404)
        first = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        if self.command == "GET":
            self.server.sent.append((name, first))
        return self.send(files[name][first:], 206 if first else 200)

    do_HEAD = do_GET

    def send(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def listing(name, data):
    checksum = base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()
    return {"name": name, "size": len(data), "crc32c": checksum, "generation": 1}


def contents(folder, prefix=""):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in files}


def only_loopback(resolve, name, *rest, **options):
    assert name == "127.0.0.1"
    return resolve(name, *rest, **options)


@pytest.fixture
def host(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        server.files = {"paligemma_tokenizer.model": TOKENIZER.read_bytes()}
        server.sent, server.refused = [], set()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("socket.getaddrinfo", partial(only_loopback, socket.getaddrinfo))
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        # The library read these from the user's environment when it was imported.
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setattr(
            constants, "HF_HUB_DOWNLOAD_TIMEOUT", constants.DEFAULT_DOWNLOAD_TIMEOUT
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_release_loads_with_the_keys_that_are_printed(host, tmp_path, capsys):
    release = contents(orbax_folder(tmp_path / "release"))
    wanted = {n: x for n, x in release.items() if n.startswith(("params", "assets/droid"))}
    unwanted = {"all/pi/train_state/x": b"1", "all/pi_fast/params/x": b"1", "all/pi/params/": b""}
    host.files |= {f"all/pi/{name}": data for name, data in wanted.items()} | unwanted
    assert main(["fetch", "gs://bucket/all/pi/"]) == 0
    folder, (out, progress) = tmp_path / "checkpoints/pi", capsys.readouterr()
    assert contents(folder) == wanted | {"tokenizer.model": TOKENIZER.read_bytes()}
    assert (list(folder.parent.iterdir()), "100%" in progress) == ([folder], True)
    keys = tomllib.loads(out)["policy"]
    assert keys == {"checkpoint": str(folder), "robot": "droid"}
    assert policy.load(keys.pop("checkpoint"), **keys).shape == (15, 32)


@pytest.mark.parametrize(
    ("robot", "name", "assets", "horizon"),
    [("droid", "droid", "droid", 15), ("libero", "libero", "phys", 10), ("aloha", "base", "", 50)],
)
def test_each_shipped_file_loads_what_it_says_to_fetch(
    host, tmp_path, capsys, caplog, robot, name, assets, horizon
):
    release = contents(orbax_folder(tmp_path / "release"))
    kept = {n: x for n, x in release.items() if n.startswith(("params", f"assets/{assets}"))}
    host.files |= {f"checkpoints/pi05_{name}/{file}": data for file, data in kept.items()}
    assert main(["fetch", f"gs://bucket/checkpoints/pi05_{name}", "--json"]) == 0
    config = load_config(f"configs/{robot}.toml").policy
    printed = json.loads(capsys.readouterr().out)["policy"]
    assert printed.pop("checkpoint") == str(tmp_path / config.checkpoint)
    assert printed.items() <= {("robot", config.robot)}
    assert load_configured(config).shape == (horizon, 32)
    assert "does not load" not in caplog.text


def test_a_folder_that_is_no_checkpoint_is_kept_with_a_warning(host, tmp_path, caplog):
    host.files = {"run/100/params/x": b"1"}
    assert main(["fetch", "gs://bucket/run", "--tokenizer=none"]) == 0
    assert "does not load as it is" in caplog.text


@pytest.mark.parametrize(("source", "prefix"), [("hf://a/b", ""), ("hf://a/b@v1/last", "last/")])
def test_a_repository_goes_on_from_its_whole_files(host, tmp_path, capsys, source, prefix):
    (theirs := tmp_path / "theirs").mkdir()
    wanted = contents(lerobot_folder(theirs, chunk_size=20)) | {"tokenizer.model": b"its own"}
    host.files = contents(theirs, prefix) | {f"{prefix}tokenizer.model": b"its own"}
    host.files["paligemma_tokenizer.model"] = b"ours"
    wanted |= {} if prefix else {"paligemma_tokenizer.model": b"ours"}
    command, host.refused = (
        ["fetch", source, "--output=out", "--json"],
        {f"{prefix}tokenizer.model"},
    )
    assert (main(command), (tmp_path / "out").exists()) == (1, False)
    capsys.readouterr()
    host.refused = set()
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["policy"]["horizon"] == 20
    assert contents(tmp_path / "out") == wanted
    assert host.sent.count((f"{prefix}model.safetensors", 0)) == 1


@pytest.mark.parametrize("held", [b"0123", b"01x3"])
def test_a_bucket_goes_on_from_the_last_byte_and_is_checked(host, tmp_path, caplog, held):
    host.files, host.refused = {"pi/a": b"0123456789"}, {"pi/a"}
    command = ["fetch", "gs://bucket/pi", "--output=out", "--tokenizer=none"]
    assert (main(command), (tmp_path / "out").exists()) == (1, False)
    (part,) = (tmp_path / "out.partial").rglob("a")
    part.write_bytes(held)
    host.refused = set()
    if b"x" in held:
        assert (main(command), (tmp_path / "out").exists()) == (1, False)
        assert "does not match its checksum" in caplog.text
    assert (main(command), contents(tmp_path / "out")) == (0, {"a": b"0123456789"})
    assert host.sent[0] == ("pi/a", 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lerobot/pi05_base"], "neither gs://"),
        (["gs://bucket/pi", "--tokenizer=file.model"], "neither gs://"),
        (["gs://bucket/other"], "nothing at gs://bucket/other"),
        (["gs://bucket/pi/a"], "is a file"),
        (["gs://bucket/pi", "--tokenizer=gs://bucket/pi"], "is a folder"),
        (["gs://bucket/odd"], "outside itself"),
        (["gs://bucket/pi", "--output=."], "already holds files"),
        (["gs://bucket/pi", "--output=notes/pi"], "--output"),
    ],
)
def test_a_slip_is_named(host, tmp_path, caplog, arguments, message):
    host.files |= {"pi/a": b"1", "odd/../../b": b"1"}
    (tmp_path / "notes").touch()
    assert main(["fetch", *arguments]) == 2
    assert message in caplog.text
