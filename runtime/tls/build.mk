TEST_PACKAGES += libssl-dev openssl
