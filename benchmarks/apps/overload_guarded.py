"""Apart from the plain app, so that the peers import nothing of ours."""

from benchmarks.apps.overload import plain
from supervisor import throttle

app = throttle.Admission(plain, key=lambda scope: scope["query_string"])
