workspace(name = "frit")

load("//third_party:repositories.bzl", "frit_repositories")

frit_repositories()
