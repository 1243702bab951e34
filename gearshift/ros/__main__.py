"""`python -m gearshift.ros --ros-args ...`"""

import sys

try:
    from gearshift.ros.program import main
except ModuleNotFoundError as error:
    sys.exit(
        f"error: The node needs {error.name}. Source ROS 2's setup.bash, use the Python that ROS 2 was built for, and "
        "run: sudo apt install ros-$ROS_DISTRO-vision-msgs"
    )

sys.exit(main())
