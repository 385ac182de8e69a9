# A sample a minute, in promtool's notation. Each case changes the calm series so that only its alert fires.
calm:
  execcritic_episodes_running{service="harness"}: 8x70
  execcritic_episodes_running{service="judge"}: 1x70
  execcritic_episodes_running{service="test-agent"}: 4x70
  execcritic_episodes_running{service="repair-agent"}: 4x70
  execcritic_episodes_waiting{service="harness"}: 2x70
  execcritic_tokens_total{service="harness"}: 0+100000x70
  execcritic_episodes_ended_total{ending="passed",masked="false"}: 0+10x70
  execcritic_episodes_ended_total{ending="cancelled",masked="true"}: 0+5x70
  execcritic_episodes_ended_total{ending="harness_error",masked="true"}: 0x60 1x10
  execcritic_judgements_total{masked="false"}: 0+10x70
  execcritic_judgements_total{masked="true"}: 0x70
  execcritic_events_set_aside_total{service="judge"}: 2x70
  process_start_time_seconds{pod="a"}: 1x60 2x10
  kubelet_volume_stats_available_bytes{persistentvolumeclaim="data-0-x-broker-0"}: 900000-1x70
  kubelet_volume_stats_capacity_bytes{persistentvolumeclaim="data-0-x-broker-0"}: 1000000x70
ExecCriticServiceDown:
  execcritic_episodes_running{service="judge"}: 1x50 stale
ExecCriticRestarting:
  process_start_time_seconds{pod="a"}: 1x50 2x5 3x5 4x10
ExecCriticStalled:
  execcritic_tokens_total{service="harness"}: 5x70
  execcritic_episodes_ended_total{ending="passed",masked="false"}: 5x70
  execcritic_episodes_ended_total{ending="cancelled",masked="true"}: 5x70
  execcritic_episodes_ended_total{ending="harness_error",masked="true"}: 0x70
ExecCriticBacklog:
  execcritic_episodes_waiting{service="harness"}: 100x70
ExecCriticEpisodesMasked:
  execcritic_episodes_ended_total{ending="harness_error",masked="true"}: 0+1x70
ExecCriticJudgementsMasked:
  execcritic_judgements_total{masked="true"}: 0+1x70
ExecCriticEventsSetAside:
  execcritic_events_set_aside_total{service="judge"}: 2x60 3x10
ExecCriticSpending:
  execcritic_tokens_total{service="harness"}: 0+1000000x70
ExecCriticKafkaDiskFilling:
  kubelet_volume_stats_available_bytes{persistentvolumeclaim="data-0-x-broker-0"}: 900000-1000x70
