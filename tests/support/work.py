"""Named work, held over plain HTTP."""

from tests.support.agents import API, ok


class Held(dict):
    """Opens the work as `agent`. It is the workflow too, so it can be passed wherever one is."""

    def __init__(self, agent, name, **fields):
        opened = ok(agent.post(f"{API}/work/open", json={"name": name} | fields))
        super().__init__(opened["workflow"])
        self.agent, self.token = agent, opened["lease_token"]

    def do(self, action, **body):
        return ok(self.agent.act(self, action, lease_token=self.token, **body))

    def steps(self, *names):
        for name in names:
            self.do("steps", name=name)
        return self
