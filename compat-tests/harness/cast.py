"""The users who make the attempts: one with no rights, some with just enough, and some with all
but one."""

import itertools
from collections.abc import Sequence
from typing import Any

from . import access
from .attempts import ATTEMPTS, Attempt
from .wire import Connection

REFUSALS = {"Topic": 29, "Group": 30, "Cluster": 31, "TransactionalId": 53}
NEEDS = sorted({need for it in ATTEMPTS for need in it.needs})
NOBODY = "nobody"


def refusal(need: str) -> int:
    return REFUSALS[need.split()[1]]


def sufficient_rights(attempt: Attempt) -> list[tuple[str, ...]]:
    """Each way to meet its needs."""
    return list(itertools.product(*(need.split(" or ") for need in attempt.needs)))


def lacking(need: str) -> str:
    return "-".join(["lacks", *need.split()])


def holding(rights: Sequence[str]) -> str:
    return "-".join(["holds", *" ".join(rights).split()])


HOLDERS = {holding(rights): rights for it in ATTEMPTS for rights in sufficient_rights(it)}
USERS = [NOBODY, *map(lacking, NEEDS), *HOLDERS]


def acl_for(user: str, right: str, **options: Any) -> access.Acl:
    operation, resource = right.split()
    name = access.CLUSTER if resource == "Cluster" else "*"
    return access.acl(user, operation, resource, name, **options)


def all_rights(user: str) -> list[access.Acl]:
    return [acl_for(user, f"All {resource}") for resource in REFUSALS]


def grant_rights(wire: Connection) -> None:
    # A namespace lets in only those whom an ACL of its own names.
    acls = [access.acl(user, "Describe", "Topic", "nothing") for user in USERS]
    for need in NEEDS:
        acls += all_rights(user := lacking(need))
        acls += [acl_for(user, right, permission=access.DENY) for right in need.split(" or ")]
    acls += [acl_for(user, right) for user, rights in HOLDERS.items() for right in rights]
    access.grant(wire, acls)
