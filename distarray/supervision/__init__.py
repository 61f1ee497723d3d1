"""Starting, watching and ending a job: launch checks, ledgers, traces and the watchdog."""
