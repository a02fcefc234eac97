# Dask's settings for k-means, which is many short graphs over a few large blocks that stay in
# memory. Every form in this folder loads this file. What is not named keeps Dask's default.
distributed:
  scheduler:
    # To steal a short task, Dask copies its large block. A fit's own passes are pinned, and it
    # moves blocks by itself when workers are uneven.
    work-stealing: false
    # A task is blamed whenever its worker dies. On pre-emptible machines the default of 3 is soon
    # reached by one that did no harm.
    allowed-failures: 10
    # Every epoch waits for every worker, so one that has frozen with its connection open stops
    # the whole fit. Give it up after one minute instead of five.
    worker-ttl: 60s
    # The page /kmeans, and the dashboard's link to it, are then there before the first fit.
    preload: [kmeans.monitoring.dashboard]

  nanny:
    pre-spawn-environ:
      # Dask's default makes malloc hand freed memory back at once. Every epoch's scratch arrays
      # are then faulted in anew, which slows short epochs and seeding.
      MALLOC_TRIM_THRESHOLD_: null

  worker:
    profile:
      # The sampler takes the GIL a hundred times a second, and cannot see into compiled kernels.
      enabled: false
    memory:
      # Pruning bounds take up to half as much again as the blocks, and Dask does not count them.
      # Blocks of 0.55 and their bounds come to 0.83 of the limit.
      target: 0.55
      # A spilled block is read back every epoch, so leave room for that 0.83. The default is 0.70.
      spill: 0.85
      # A paused worker holds up the epoch. Pause only if spilling did not help, just short of the
      # 0.95 at which the nanny restarts it.
      pause: 0.90

  comm:
    tls:
      # Both ends of every connection are Dask, so no older protocol is needed.
      min-version: 1.3
