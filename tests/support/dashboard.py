"""The dashboard without a browser."""

import re


def page_of(work):
    return f"/ui/workflows/{work['id']}"


class Visitor:
    """Keeps cookies and sends forms as a browser does."""

    def __init__(self, server, key=None):
        self.http = server.client()
        if key:
            assert self.sign_in(key).status_code == 303

    def get(self, path, **query):
        return self.http.get(path, params=query or None)

    def submit(self, path, headers=None, **fields):
        token = re.search(r'name="token" value="(\w+)"', self.get("/ui/sign-in").text)[1]
        return self.http.post(path, data={"token": token} | fields, headers=headers)

    def sign_in(self, key):
        return self.submit("/ui/sign-in", key=key)

    def actions(self, work):
        return set(re.findall(r'name="action" value="(\w+)"', self.get(page_of(work)).text))
