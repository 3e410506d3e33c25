import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ovd.pipeline.runtime.weights import translate_download_errors

DOWNLOAD_SCRIPT = """
import time
from huggingface_hub import hf_hub_download
from ovd.pipeline.runtime.weights import translate_download_errors
from ovd.pipeline.runtime.startup import exit_on_user_error

time.sleep = lambda seconds: None  # between retries
with exit_on_user_error(), translate_download_errors("a/model"):
    hf_hub_download("a/model", "model.safetensors")
"""


class DroppingHandler(BaseHTTPRequestHandler):
    """Announces a file, and closes the connection before its body."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", "1000")
        self.send_header("ETag", '"abc"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()

    def do_GET(self):
        self.server.request_count += 1
        self.do_HEAD()

    def log_message(self, *arguments):
        pass


def test_translate_download_errors_reports_dropped_connection_in_one_line(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), DroppingHandler) as server:
        server.request_count = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }
        result = subprocess.run(
            [sys.executable, "-c", DOWNLOAD_SCRIPT], env=environment, capture_output=True, text=True
        )
        server.shutdown()
    assert result.returncode == 1 and server.request_count > 0
    [line] = result.stderr.splitlines()
    assert line.startswith("ovd: Could not get a/model")


def test_translate_download_errors_passes_other_errors_on():
    with pytest.raises(ZeroDivisionError), translate_download_errors("a/model"):
        raise ZeroDivisionError
