"""sublet's decisions: functions from a snapshot and a time to actions with reasons. No I/O."""
