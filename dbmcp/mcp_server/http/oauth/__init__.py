"""OAuth as a resource server. Imported only if `oauth_issuer` or `oauth_audience` is set."""
