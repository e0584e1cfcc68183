# CRI-O 1.30 or newer, where NRI is on by default and its socket is in the usual place.
# Most such nodes enforce SELinux. On those without it, leave this file out.
selinux:
  relabelStateDir: true
