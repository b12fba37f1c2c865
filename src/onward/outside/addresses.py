"""Which IP addresses belong to the public internet."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")
# Called global by the standard library, or by some of its releases, yet internal to a site or a cloud.
_INTERNAL = [ip_network(block) for block in ("168.63.129.16/32", "192.0.0.0/24", "fec0::/10")]


def is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        address = _embedded_ipv4(address) or address
    return (
        address.is_global
        and not (address.is_multicast or address.is_reserved)
        and not any(address in block for block in _INTERNAL)
    )


def _embedded_ipv4(address: IPv6Address) -> IPv4Address | None:
    """Where a packet for this address really ends up, if that is an IPv4 host."""
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour
