"""Who may come in by single sign-on, under what name and in what role."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from webapp.config import Settings, SettingsError
from webapp.storage.users import AccountError

Claims = Mapping[str, Any]
_GOOGLE = "https://accounts.google.com"


def _listed(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, text.split(","))))


def verified_email(claims: Claims) -> str | None:
    email, verified = claims.get("email"), claims.get("email_verified")
    # Some providers send the word.
    if (verified is True or verified == "true") and isinstance(email, str) and "@" in email:
        return email
    return None


def name_for(claims: Claims) -> str:
    """Only a verified address may look like one."""
    given = (claims.get(claim) for claim in ("preferred_username", "name", "email"))
    name = next((name for name in given if isinstance(name, str) and name.strip()), "")
    return verified_email(claims) or re.split("[@＠﹫]", name)[0]


@dataclass(frozen=True, slots=True)
class Rules:
    domains: frozenset[str]
    member_groups: frozenset[str]
    admin_groups: frozenset[str]
    groups_claim: str

    @classmethod
    def of(cls, settings: Settings) -> Rules:
        domains = re.findall(r"[^\s,;@]+", settings.oidc_domains.lower())
        return cls(
            frozenset(domains),
            _listed(settings.oidc_member_groups),
            _listed(settings.oidc_admin_groups),
            settings.oidc_groups_claim,
        )

    def groups(self, claims: Claims) -> set[str] | None:
        """The claim's name may be a path, such as `realm_access.roles`, or itself hold dots."""
        found: Any = claims
        for key in (
            [self.groups_claim] if self.groups_claim in claims else self.groups_claim.split(".")
        ):
            found = found.get(key) if isinstance(found, Mapping) else None
        if isinstance(found, str):
            return {found}
        return (
            {name for name in found if isinstance(name, str)} if isinstance(found, list) else None
        )

    def lacks_something(self, claims: Claims) -> bool:
        wants_groups = bool(self.member_groups or self.admin_groups)
        return "email_verified" not in claims or (wants_groups and self.groups(claims) is None)

    def check(self, claims: Claims) -> None:
        if self.domains and "*" not in self.domains:
            if (email := verified_email(claims)) is None:
                raise AccountError("Your provider has not verified your email address.")
            # Anyone can open a personal Google account on a work address, and keep it on leaving.
            personal = claims.get("iss") == _GOOGLE and not claims.get("hd")
            domain = email.rpartition("@")[2]
            if personal or not domain.isascii() or domain.lower() not in self.domains:
                raise AccountError(f"{email[:100]} is not in a domain that may sign in here.")
        allowed = self.member_groups | self.admin_groups
        if self.member_groups and not allowed & (self.groups(claims) or set()):
            raise AccountError("You are in none of the groups that may sign in here.")

    def is_admin(self, claims: Claims) -> bool | None:
        """`None` when roles are left to admins."""
        if not self.admin_groups:
            return None
        return bool(self.admin_groups & (self.groups(claims) or set()))


def check_settings(settings: Settings) -> None:
    if not (settings.oidc_issuer or settings.oidc_client_id):
        return
    if not (settings.oidc_issuer and settings.oidc_client_id):
        raise SettingsError("Set both GLASSDESK_OIDC_ISSUER and GLASSDESK_OIDC_CLIENT_ID.")
    try:
        url = urlsplit(settings.oidc_issuer)
    except ValueError:
        url = urlsplit("")
    is_local = url.scheme == "http" and url.hostname in ("127.0.0.1", "::1", "localhost")
    if not (is_local or (url.scheme == "https" and url.hostname)):
        raise SettingsError("GLASSDESK_OIDC_ISSUER must be a URL that begins with https://.")
    rules = Rules.of(settings)
    if not (rules.domains or rules.member_groups):
        raise SettingsError(
            "Say who may sign in, with GLASSDESK_OIDC_DOMAINS or GLASSDESK_OIDC_MEMBER_GROUPS. "
            "GLASSDESK_OIDC_DOMAINS=* lets in everyone whom the provider knows."
        )
