"""What every part of ExecCritic knows of the test runners. The harness runs them."""
