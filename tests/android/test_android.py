"""`ulna build --target aarch64-android` with a stand-in for the NDK, and the Java class on a desktop JVM."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from product.support import assert_same_bits, compile_c_host, converted, run, saved, small_network, strict, weights
from ulna.cli import main
from ulna.tools import build

HERE = Path(__file__).parent


@pytest.mark.parametrize(("ndk", "problem"), [("", "is not set"), ("nowhere", "is 'nowhere', which holds no NDK")])
def test_without_an_ndk_it_says_how_to_get_one(tmp_path, monkeypatch, capfd, ndk, problem):
    monkeypatch.setenv("ANDROID_NDK_HOME", ndk)
    assert main(["build", "--target", "aarch64-android", "-o", str(tmp_path / "out")]) == 2
    assert f"ANDROID_NDK_HOME {problem}; install the NDK" in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not shutil.which("javac"), reason="there is no JDK")
def test_an_app_runs_a_converted_model_and_logs_to_logcat(tmp_path, monkeypatch):
    jdk = Path(shutil.which("javac")).resolve().parents[1]
    monkeypatch.setenv("JAVA_HOME", str(jdk))
    monkeypatch.setenv("ULNA_ISA", "portable")
    monkeypatch.setenv("ANDROID_NDK_HOME", str(HERE / "ndk"))
    # The device tests run the real one.
    monkeypatch.setattr(build, "static_runner", lambda target, progress: target.encode())
    monkeypatch.chdir(tmp_path)
    assert main(["build", "--target", "aarch64-android", "-o", "."]) == 0
    assert Path("ulna-run").read_text() == "aarch64-linux"
    headers = subprocess.check_output(["objdump", "-p", "libulna.so"], text=True)
    assert set(re.findall(r"LOAD .* align (\S+)", headers)) == {"2**14"}

    includes = [f"-I{jdk}/include", f"-I{jdk}/include/linux"]
    compile_c_host(HERE / "host.c", tmp_path / "libulna.so", tmp_path / "libhost.so", "-shared", *includes)
    subprocess.run(
        [jdk / "bin/javac", "-d", ".", "-sourcepath", HERE, "UlnaDelegate.java", HERE / "App.java"], check=True
    )
    path, image = saved(small_network(), tmp_path), weights(1, 9, 9, 4)
    converted(path)
    image.tofile("in")
    java = [jdk / "bin/java", "-Xcheck:jni", "-Djava.library.path=.", "-cp", ".", "App"]
    lines = subprocess.check_output(java, text=True).splitlines()
    assert lines[1:] == [
        "I/ulna: 2 of 2 nodes of subgraph 0 are delegated",
        "java.lang.IllegalStateException: the delegate is closed",
        "java.lang.IllegalArgumentException: unknown option 'threads'; did you mean 'number-of-threads'?",
    ]
    assert_same_bits([np.fromfile("out", np.float32).reshape(1, 9, 9, 5)], run(strict(path), image))
