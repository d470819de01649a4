"""The job's steps, without Beam: reading, planning, the exchange, and writing.

Each takes a key and its group, and yields keys and values; key 0 gathers all on one worker. Each
may run twice, even at once, with the same result.
"""
