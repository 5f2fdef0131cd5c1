"""Rate limits in Redis: the master's sliding log, with a ledger that holds all logs to their budget."""

from supervisor.cluster.in_worker.redis.operations import milliseconds
from supervisor.cluster.in_worker.redis.pipeline import Pipeline
from supervisor.cluster.messages import StoreError
from supervisor.throttle.rate_limit.messages import Hit

_SCRIPT = """
local log, ends, sizes = KEYS[1], KEYS[2], KEYS[3]
local limit, period, budget = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local LOG_COST, HIT_COST = 500, 10
local time = redis.call('TIME')
local now = time[1] * 1000 + math.ceil(time[2] / 1000)

local blocker = tonumber(redis.call('LINDEX', log, '-' .. ARGV[1]))
if blocker and blocker >= now then return blocker - now + 1 end

local total = redis.call('HINCRBY', sizes, 'total', 0)
for _, ended in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', now - 1, 'LIMIT', 0, 100)) do
    total = total - (redis.call('HGET', sizes, ended) or 0)
    redis.call('HDEL', sizes, ended)
    redis.call('ZREM', ends, ended)
end
while (tonumber(redis.call('LINDEX', log, 0)) or now) < now do redis.call('LPOP', log) end

local size = LOG_COST + HIT_COST * (redis.call('LLEN', log) + 1)
local grown = total - (redis.call('HGET', sizes, log) or 0) + size
if grown <= budget then
    total = grown
    redis.call('RPUSH', log, now + period)
    redis.call('PEXPIREAT', log, now + period)
    redis.call('ZADD', ends, now + period, log)
    redis.call('HSET', sizes, log, size)
end
redis.call('HSET', sizes, 'total', total)
local last_end = redis.call('ZRANGE', ends, -1, -1, 'WITHSCORES')[2] or now
redis.call('PEXPIREAT', ends, last_end)
redis.call('PEXPIREAT', sizes, last_end)
return grown <= budget and 0 or -1
"""


class RedisRates:
    def __init__(self, pipeline: Pipeline, key_prefix: str, budget: int) -> None:
        self._pipeline = pipeline
        self._prefix = key_prefix
        self._budget = budget

    async def hit(self, request: Hit) -> float:
        keys = [self._prefix + name for name in (f"rate:{request.key}", "rate-ends", "rate-sizes")]
        wait: int = await self._pipeline.run(
            _SCRIPT, keys, request.limit, milliseconds(request.period), self._budget
        )
        if wait < 0:
            raise StoreError.full("--rate-limit-memory", self._budget)
        return wait / 1000
