"""Mail, over SMTP."""

from __future__ import annotations

import base64
import contextlib
import re
import smtplib
import ssl
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import formataddr, formatdate, getaddresses, make_msgid, parseaddr
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from agentnb.base.errors import FatalError, NodeError, brief
from agentnb.plugins.auth import Basic, Refused
from agentnb.plugins.plugin import Plugin
from agentnb.plugins.urls import is_loopback
from agentnb.spec.operations import ToolError
from agentnb.spec.workflow import Workflow

_ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[a-z0-9.-]+", re.ASCII | re.IGNORECASE)
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")


def _check_addresses(written: str) -> str:
    found = getaddresses([written.replace(";", ",").strip(" ,")])
    if not written.isprintable() or ":" in written or not all(_ADDRESS.fullmatch(address) for _, address in found):
        raise ValueError(f"{brief(repr(written), 80)} is not an e-mail address, or several with commas between")
    return ", ".join(map(formataddr, found))


def _as_line(given: Any) -> Any:
    given = ", ".join(map(str, given)) if isinstance(given, list | tuple) else given
    return given.strip() if isinstance(given, str) else given


Addresses = Annotated[str, Field(min_length=1), BeforeValidator(_as_line), AfterValidator(_check_addresses)]


class Email(Plugin):
    """Sends mail through an SMTP server."""

    kind = "email"
    sign_ins = (Basic,)

    host: str = Field(pattern=r"^[\w.:-]+$", description="The SMTP server.")
    port: int = Field(default=587, gt=0, lt=65536, description="Its port.")
    sender: Addresses = Field(description="The From address.")
    tls: Literal["auto", "starttls", "ssl", "off"] = Field(
        default="auto", description="`auto` is SSL on port 465, and otherwise STARTTLS where the server offers it."
    )

    def reach(self) -> str:
        return f"sends mail through {self.host}"

    def check_connection(self, workflow: Workflow) -> bool:
        with contextlib.closing(self._connect(self.timeout)) as server, contextlib.suppress(OSError):
            server.quit()
        return True

    @Plugin.operation(effects=True)
    def send(self, to: Addresses, subject: str, body: str) -> dict[str, Any]:
        """Send a plain-text e-mail. `to` is an address, or several with commas between."""
        message, recipients = self._message(to, subject, body), [address for _, address in getaddresses([to])]
        server = self._connect(self.context.node.timeout or self.timeout)
        try:
            refused = server.sendmail(parseaddr(self.sender)[1], recipients, message.as_bytes())
        except (smtplib.SMTPRecipientsRefused, smtplib.SMTPResponseException) as error:
            if getattr(error, "smtp_code", None) == 530 and not self.auth:
                raise FatalError(f"{self.host} needs a sign-in. Give auth=Basic(user, password_env=...).") from None
            raise ToolError(f"{self.host} refused the mail: {brief(error, 300)}", untouched=True) from None
        except OSError as error:
            raise NodeError(f"The connection to {self.host} broke while the mail was sent: {brief(error)}") from None
        finally:
            with contextlib.suppress(OSError), contextlib.closing(server):
                server.quit()
        sent = {"sent_to": [address for address in recipients if address not in refused]}
        return sent | {"refused": list(refused)} if refused else sent

    def _message(self, to: str, subject: str, body: str) -> EmailMessage:
        message, line = EmailMessage(_POLICY), " ".join(subject.split())
        plain = line.isascii() and line.isprintable() and "=?" not in line
        # Raw, since the library would decode an encoded word in the text, line breaks and all.
        message.set_raw("Subject", Header(line, "ascii" if plain else "utf-8", header_name="Subject").encode())
        message.set_raw("From", self.sender)
        message.set_raw("To", Header(to, header_name="To").encode())
        message["Date"] = formatdate(localtime=True)
        message["Message-ID"] = make_msgid(domain=parseaddr(self.sender)[1].rpartition("@")[2])
        message.set_content(body)
        return message

    def _connect(self, seconds: float) -> smtplib.SMTP:
        where, secure = f"{self.host}:{self.port}", self.tls == "ssl" or (self.tls, self.port) == ("auto", 465)
        # A server that never answers must be given up on before the call is, or the mail would count as in doubt.
        # Any name spares a slow look-up. The one that is sent is known once there is a connection.
        settings: dict[str, Any] = {"timeout": seconds / 2, "local_hostname": ""}
        with contextlib.ExitStack() as on_failure:
            try:
                if secure:
                    settings["context"] = ssl.create_default_context()
                server = (smtplib.SMTP_SSL if secure else smtplib.SMTP)(self.host, self.port, **settings)
                on_failure.callback(server.close)
                server.local_hostname = _own_address(server)
                server.ehlo()
                if not secure and (self.tls == "starttls" or (self.tls == "auto" and server.has_extn("starttls"))):
                    secure = bool(server.starttls(context=ssl.create_default_context()))
                if isinstance(self.auth, Basic):
                    if not (secure or self.tls == "off" or is_loopback(self.host)):
                        raise FatalError(f"{where} offers no encryption. To send the password anyway: tls='off'.")
                    _log_in(server, *self.auth.pair())
            except smtplib.SMTPAuthenticationError:
                name = self.auth and self.auth.asks_for
                raise Refused(f"{where} refused the sign-in. Check the user name and {name}.") from None
            except (OSError, UnicodeError) as error:
                raise FatalError(f"Cannot use the mail server {where}: {brief(error)}. Check host and port.") from None
            on_failure.pop_all()
        assert server.sock is not None
        server.sock.settimeout(seconds)
        return server


def _own_address(server: smtplib.SMTP) -> str:
    """How a client without a public name greets (RFC 5321, 4.1.4). Strict servers refuse `localhost`."""
    assert server.sock is not None
    address = server.sock.getsockname()[0].partition("%")[0]
    return f"[IPv6:{address}]" if ":" in address else f"[{address}]"


def _log_in(server: smtplib.SMTP, user: str, password: str) -> None:
    if (user + password).isascii():
        server.login(user, password)
        return
    # PLAIN is UTF-8 (RFC 4616), and smtplib sends only ASCII.
    server.ehlo_or_helo_if_needed()
    code, said = server.docmd("AUTH", "PLAIN " + base64.b64encode(f"\0{user}\0{password}".encode()).decode())
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, said)
