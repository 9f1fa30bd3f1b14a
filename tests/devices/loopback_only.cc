// Preloaded into adbd, which asks for no key: it may listen on TCP loopback and nowhere else. A network namespace
// alone would not do, since vsock ignores namespaces.
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <string>

namespace android::base {
std::string GetProperty(const std::string& key, const std::string& fallback) {
  return key == "service.adb.listen_addrs" ? "tcp:5555" : fallback;
}
}  // namespace android::base

extern "C" int socket(int family, int type, int protocol) {
  if (family != AF_VSOCK) return syscall(SYS_socket, family, type, protocol);
  errno = EAFNOSUPPORT;
  return -1;
}

extern "C" int bind(int socket, const sockaddr* wanted, socklen_t size) {
  if (wanted->sa_family == AF_INET) {
    sockaddr_in address = *reinterpret_cast<const sockaddr_in*>(wanted);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return syscall(SYS_bind, socket, &address, sizeof(address));
  }
  if (wanted->sa_family == AF_INET6) {
    sockaddr_in6 address = *reinterpret_cast<const sockaddr_in6*>(wanted);
    inet_pton(AF_INET6, "::ffff:127.0.0.1", &address.sin6_addr);
    return syscall(SYS_bind, socket, &address, sizeof(address));
  }
  return syscall(SYS_bind, socket, wanted, size);
}

// The shells that adbd starts need none of this.
__attribute__((constructor)) static void ForgetPreload() { unsetenv("LD_PRELOAD"); }
