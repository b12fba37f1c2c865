"""Pure checks: nothing here is resolved or connected to."""

import pytest

from onward.outside.addresses import is_public

INTERNAL_IPV4 = [
    *("0.0.0.0", "0.1.2.3", "127.0.0.1", "127.255.0.9", "10.0.0.1", "172.16.0.1", "172.31.255.255", "192.168.1.1"),
    *("100.64.0.1", "169.254.169.254", "168.63.129.16", "192.0.0.192", "198.18.0.1", "203.0.113.5"),
    *("224.0.0.1", "233.1.1.1", "240.0.0.1", "255.255.255.255"),
]
INTERNAL_IPV6 = ["::", "::1", "fe80::1", "fec0::1", "fc00::1", "fd00:ec2::254", "ff02::1", "ff0e::1", "2001:db8::1"]


def ipv6_forms(ipv4):
    """Mapped, NAT64 and 6to4."""
    a, b, c, d = map(int, ipv4.split("."))
    return [f"::ffff:{ipv4}", f"64:ff9b::{ipv4}", f"2002:{a:02x}{b:02x}:{c:02x}{d:02x}::1"]


def test_no_internal_address_is_public():
    assert not list(filter(is_public, INTERNAL_IPV4 + INTERNAL_IPV6))


def test_an_internal_address_cannot_hide_inside_an_ipv6_one():
    hidden = [form for address in INTERNAL_IPV4 for form in ipv6_forms(address)]
    hidden += ["::127.0.0.1", "::ffff:0:127.0.0.1", "64:ff9b:1::10.0.0.1", "2001:0:5db8:d822::80ff:fffe"]
    assert not list(filter(is_public, hidden))


@pytest.mark.parametrize("address", ["93.184.216.34", "172.32.0.1", "2606:2800:220:1::1", *ipv6_forms("93.184.216.34")])
def test_an_internet_address_is_public(address):
    assert is_public(address)
