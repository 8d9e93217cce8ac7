// The library that launcher/hosts/mpirun.h describes. It is loaded into other people's programs, so
// it needs nothing but the C library.

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>

namespace {

bool is_confined(in_port_t port) {
  const char* setting = std::getenv("LOCKSTEP_LOOPBACK_PORT");
  int chosen = 0;
  if (setting != nullptr) std::from_chars(setting, setting + std::strlen(setting), chosen);
  return setting != nullptr && (chosen == 0 || chosen == ntohs(port));
}

int real_bind(int socket, const void* address, size_t size) {
  return static_cast<int>(::syscall(SYS_bind, socket, address, size));
}

int bind_ipv4(int socket, sockaddr_in address) {
  if (address.sin_addr.s_addr == INADDR_ANY && is_confined(address.sin_port)) {
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  }
  return real_bind(socket, &address, sizeof(address));
}

int bind_ipv6(int socket, sockaddr_in6 address) {
  if (IN6_IS_ADDR_UNSPECIFIED(&address.sin6_addr) && is_confined(address.sin6_port)) {
    // Clients are sent to 127.0.0.1, which a socket for both versions knows as ::ffff:127.0.0.1.
    address.sin6_addr.s6_addr32[2] = htonl(0xffff);
    address.sin6_addr.s6_addr32[3] = htonl(INADDR_LOOPBACK);
    if (real_bind(socket, &address, sizeof(address)) == 0) return 0;
    if (errno != EINVAL) return -1;
    address.sin6_addr = in6addr_loopback;
  }
  return real_bind(socket, &address, sizeof(address));
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int bind(int socket, const sockaddr* address,
                                                   socklen_t size) noexcept {
  if (size >= sizeof(sockaddr_in) && address->sa_family == AF_INET) {
    return bind_ipv4(socket, *reinterpret_cast<const sockaddr_in*>(address));
  }
  if (size >= sizeof(sockaddr_in6) && address->sa_family == AF_INET6) {
    return bind_ipv6(socket, *reinterpret_cast<const sockaddr_in6*>(address));
  }
  return real_bind(socket, address, size);
}

/// AddressSanitizer would refuse to run a program in which any library comes before its own.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* __asan_default_options() { return "verify_asan_link_order=0"; }
