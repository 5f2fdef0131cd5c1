from supervisor.cluster.in_master.table import Postponed

SECOND = 10**9


def settle(operation, request, now=0):
    while True:
        try:
            return operation(request, now)
        except Postponed:
            pass
