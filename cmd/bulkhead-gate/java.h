/* Java reads no PEM file, so it gets the trusted roots in a format of its own. */
#pragma once

#include <openssl/x509.h>
#include <protobuf-c/protobuf-c.h>

#include "base/macro.h"

/* Writes a PKCS #12 trust store that has no password. The caller frees out->data. */
bool java_write_trust_store(const STACK_OF(X509) * roots, ProtobufCBinaryData *out);
