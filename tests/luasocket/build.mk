# The originals that moonloop.luasocket is compared with, and libraries that must run on it.
TEST_PACKAGES += lua-socket lua-sec lua-redis
