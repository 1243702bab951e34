<?xml version="1.0"?>
<package format="3">
  <name>vision_msgs</name>
  <version>4.0.0</version>
  <description>The part of vision_msgs that Gearshift's tests need.</description>
  <maintainer email="nobody@example.com">Gearshift</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
