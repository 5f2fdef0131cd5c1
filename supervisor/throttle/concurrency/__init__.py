"""--limit-concurrency: a bound on the requests that one worker has in flight."""
