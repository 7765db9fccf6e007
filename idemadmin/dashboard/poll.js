// Repeats a task while the tab is visible.

// The pause lasts at least this many times as long as the task took, so that a large store is not kept busy.
const restFactor = 5;
const longestPause = 30_000;

// Returns the controls of a repeated task. The task gets a signal that is aborted when its result is no longer wanted.
export function poll(task, pause) {
  let timer, current, active = false;

  function cancel() {
    clearTimeout(timer);
    current?.abort();
  }

  async function run() {
    cancel();
    if (!active || document.hidden) return;
    const { signal } = (current = new AbortController());
    const start = performance.now();
    try {
      await task(signal);
    } finally {
      const rest = Math.min(longestPause, restFactor * (performance.now() - start));
      if (!signal.aborted) timer = setTimeout(run, Math.max(pause, rest));
    }
  }

  document.addEventListener("visibilitychange", run);
  return {
    now: run,
    start() { active = true; run(); },
    stop() { active = false; cancel(); },
  };
}
