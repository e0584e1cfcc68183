selinux:
  relabelStateDir: true
openshift:
  createSecurityContextConstraints: true
