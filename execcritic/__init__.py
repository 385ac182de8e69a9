"""What ExecCritic's services share: the protocol core, the event log, tasks and the agent loop."""
