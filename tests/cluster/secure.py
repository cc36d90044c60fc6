"""Two primaries that speak only TLS."""

import redis

from harness.cluster import Cluster, Node


class SecureNode(Node):
    def command(self):
        return [*super().command(), "--port", "0", "--tls-port", str(self.port)]

    def client(self, **options):
        return super().client(connection_class=redis.SSLConnection, ssl_cert_reqs="none", ssl_check_hostname=False)

    def _answers(self):
        try:
            return self.ask("PING")
        except redis.ConnectionError:
            return False


class SecureCluster(Cluster):
    def __init__(self, folder, certificate, key, authority=None):
        files = "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", authority or certificate
        options = "--tls-cluster", "yes", "--tls-auth-clients", "no", *map(str, files)
        super().__init__(folder, *options, primaries=2, replicas=False)

    def new_node(self, folder):
        return SecureNode(folder, *self.options)
