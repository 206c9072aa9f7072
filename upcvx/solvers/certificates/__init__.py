"""Certificates: what can be said about the error of some weights, whoever computed them."""
