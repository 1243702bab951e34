"""The process around the library: importing it, and forking with a model loaded."""

import os
import subprocess
import sys

import pytest

from gearshift.runtime.backends.advice import opencv_remedy
from tests.doubles.tiny_bundles import detector_bundle

NO_LIBGL = "libGL.so.1: cannot open shared object file: No such file or directory"

FORKING = """
import os, signal, sys
import gearshift
from tests.doubles.tiny_bundles import scene

frame = scene([[200, 100, 500, 400]], (1280, 720))
detector = gearshift.Detector(sys.argv[1], "strongest", "cpu", threads=2, realtime=sys.argv[2] == "True")
boxes = detector.update(frame).xyxy
detector.update(frame)  # under realtime, a network is now at work

def update():
    detector.reset()
    assert len(boxes) and (detector.update(frame).xyxy == boxes).all()

def fork(*steps):
    if not (child := os.fork()):
        signal.alarm(60)  # ends a child that hangs
        for step in steps:
            step()
        sys.exit()  # not os._exit: the interpreter's own ending must not hang either
    assert os.waitpid(child, 0)[1] == 0, steps

fork()
fork(detector.close)
fork(update, lambda: fork(update), detector.close)
update()
"""


def run_python(program, *arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True, timeout=200)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
@pytest.mark.parametrize("realtime", [False, True])
def test_a_model_made_before_a_fork_works_closes_and_exits_in_the_child(tmp_path, realtime):
    done = run_python(FORKING, detector_bundle(tmp_path).path, str(realtime))
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
def test_onnx_runtime_starts_no_thread_to_report_usage():
    program = "import os, gearshift; print(os.listdir('/proc/self/task'))"
    before, after = run_python(f"{program}; import onnxruntime; {program}").stdout.splitlines()
    assert after == before


def test_without_libgl_the_error_names_both_remedies(tmp_path):
    (tmp_path / "cv2.py").write_text(f"raise ImportError({NO_LIBGL!r})")
    error = run_python("import sys; sys.path.insert(0, sys.argv[1]); import gearshift", tmp_path).stderr
    assert "apt install libgl1 libglib2.0-0" in error and "opencv-python-headless" in error
    assert error.count("Traceback") == 1


@pytest.mark.parametrize(
    ("cause", "installed", "jetson", "remedy"),
    [
        # Ultralytics puts opencv-python over a headless one. They share files, so both must go.
        (
            NO_LIBGL,
            "opencv-python-headless opencv-python",
            False,
            "uninstall -y opencv-python opencv-python-headless &&",
        ),
        ("libgthread-2.0.so.0: cannot open", "opencv-python", False, "libglib2.0-0"),
        ("No module named 'cv2'", "", False, 'Run: pip install "opencv-python>=4.8"'),
        ("No module named 'cv2'", "opencv-python-headless", False, '-f gearshift-wheels "opencv-python-headless>=4.8"'),
        ("No module named 'cv2'", "", True, "--system-site-packages"),
    ],
)
def test_the_remedy_for_opencv_suits_the_machine(cause, installed, jetson, remedy):
    assert remedy in opencv_remedy(cause, installed.split(), jetson=jetson)
