"""Git repositories for tests."""

import subprocess
from pathlib import Path

IDENTITY = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")


class Checkout:
    def __init__(self, root):
        self.root = Path(root).resolve()

    @classmethod
    def new(cls, root, **files):
        root.mkdir()
        checkout = cls(root)
        checkout.git("init", "--initial-branch=main")
        if files:
            checkout.write(files).commit()
        return checkout

    def git(self, *arguments):
        ran = subprocess.run(["git", *IDENTITY, *arguments], cwd=self.root, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()

    def clone(self, name, *options):
        self.git("clone", *options, self.root.as_uri(), self.root.parent / name)
        return Checkout(self.root.parent / name)

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def read(self, name):
        return (self.root / name).read_text()

    def commit(self, message="A commit"):
        self.git("add", "--all")
        self.git("commit", "--message", message)
        return self.head

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def files(self, *, with_git=False):
        """Each file's content and whether it is executable, and each link's target."""
        return {
            str(path.relative_to(self.root)): (
                path.readlink() if path.is_symlink() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
            )
            for path in self.root.rglob("*")
            if (path.is_symlink() or path.is_file()) and (with_git or ".git" not in path.relative_to(self.root).parts)
        }
