"""What `kvfork serve` runs. Its public interface is the command and the routes, not these modules.

A request passes the gate (`gate`, `access`, `bodies`), is checked against its route's schema
(`routes`, `fields`), and is then a task (`jobs`) that works for its owner's `tenants.Tenant`.
"""
