"""A distant Redis and a slow web service, on loopback.

They share the cores with the workers, so each is a bare epoll loop that costs little more than its system calls.
"""
