"""What `kvfork serve` runs. Its public interface is the command and the routes, not these modules.

A request passes the gate (`gate`, `access`), is checked against its route's schema (`routes`,
`fields`), and is then worked on by a thread of its own (`jobs`) for its owner's `tenants.Tenant`.
"""
