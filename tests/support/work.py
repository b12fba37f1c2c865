"""Named work, held over plain HTTP."""

from tests.support.agents import API, ok


class Held(dict):
    """Opens the work as `agent`. It is the workflow too, so it can be passed wherever one is."""

    def __init__(self, agent, name="job", **fields):
        opened = ok(agent.post(f"{API}/work/open", json={"name": name} | fields))
        super().__init__(opened["workflow"])
        self.agent, self.token = agent, opened["lease_token"]

    def send(self, action, **body):
        return self.agent.act(self, action, lease_token=self.token, **body)

    def do(self, action, **body):
        return ok(self.send(action, **body))

    def read(self, part=""):
        return self.agent.read(self, part)

    def steps(self, *names):
        for name in names:
            self.do("steps", name=name)
        return self
