#include "launcher/process/channel.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <google/protobuf/message_lite.h>
#include <google/protobuf/text_format.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <random>

#include "base/bytes.h"
#include "base/error.h"

namespace lockstep::launcher {
namespace {

// A message is its size in these many bytes, and then its encoding.
constexpr size_t kSizeBytes = sizeof(uint32_t);
constexpr size_t kLargestMessage = size_t{8} << 20;  // Above any command line.

FileDescriptor open_socket(int flags) {
  FileDescriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (!socket) throw RuntimeError("cannot open a socket: {}", describe_errno(errno));
  return socket;
}

sockaddr* generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

}  // namespace

Channel::Channel(FileDescriptor socket, Seconds patience) : socket_(std::move(socket)) {
  const int seconds = static_cast<int>(std::clamp(patience.count(), 1.0, 1e6));
  const auto set = [&](int level, int name, const auto& value) {
    ::setsockopt(socket_.get(), level, name, &value, sizeof(value));
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 1000 * seconds);
  set(SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = seconds});
}

Channel Channel::connect(const std::string& address, int port, Seconds patience) {
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status =
          ::getaddrinfo(address.c_str(), std::to_string(port).c_str(), &wanted, &found)) {
    throw RuntimeError("cannot look up {}: {}", address, ::gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  int cause = 0;
  for (const addrinfo* option = found; option != nullptr; option = option->ai_next) {
    Channel channel(open_socket(0), patience);
    if (::connect(channel.descriptor(), option->ai_addr, option->ai_addrlen) == 0) return channel;
    cause = errno == EINPROGRESS ? ETIMEDOUT : errno;
  }
  throw RuntimeError("cannot connect to {}:{}: {}", address, port, describe_errno(cause));
}

std::string Channel::peer_address() const {
  sockaddr_in address = {};
  socklen_t size = sizeof(address);
  ::getpeername(socket_.get(), generic(address), &size);
  std::array<char, INET_ADDRSTRLEN> text = {};
  return ::inet_ntop(AF_INET, &address.sin_addr, text.data(), text.size());
}

void Channel::send(const google::protobuf::MessageLite& message) {
  const uint32_t size = htonl(message.ByteSizeLong());
  const std::string frame = std::string(bytes_of(&size, 1)) + message.SerializeAsString();
  for (size_t done = 0; is_open() && done < frame.size();) {
    const ssize_t sent = ::send(socket_.get(), &frame[done], frame.size() - done, MSG_NOSIGNAL);
    if (sent >= 0) {
      done += sent;
    } else if (errno != EINTR) {
      close();
    }
  }
}

bool Channel::receive(google::protobuf::MessageLite& message) {
  while (is_open()) {
    const size_t size = received_.size() < kSizeBytes ? 0 : ntohl(load<uint32_t>(received_));
    if (size > kLargestMessage) break;
    if (received_.size() >= kSizeBytes + size) {
      if (!message.ParseFromArray(&received_[kSizeBytes], static_cast<int>(size))) break;
      received_.erase(0, kSizeBytes + size);
      return true;
    }
    std::array<char, 16384> chunk = {};
    const ssize_t got = ::recv(socket_.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (got <= 0) break;
    received_.append(chunk.data(), got);
  }
  close();
  return false;
}

Listener::Listener(Reach reach) : socket_(open_socket(SOCK_NONBLOCK)) {
  sockaddr_in address{
      .sin_family = AF_INET,
      .sin_addr = {htonl(reach == Reach::kThisHost ? INADDR_LOOPBACK : INADDR_ANY)}};
  if (::bind(socket_.get(), generic(address), sizeof(address)) != 0 ||
      ::listen(socket_.get(), SOMAXCONN) != 0) {
    throw RuntimeError("cannot listen on a port: {}", describe_errno(errno));
  }
}

int Listener::port() const {
  sockaddr_in address = {};
  socklen_t size = sizeof(address);
  ::getsockname(socket_.get(), generic(address), &size);
  return ntohs(address.sin_port);
}

std::optional<Channel> Listener::accept(Seconds patience) const {
  FileDescriptor socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && errno == EMFILE) {
    throw InputError("the launcher needs an open file for each rank; raise `ulimit -n`");
  }
  if (!socket) return std::nullopt;
  return Channel(std::move(socket), patience);
}

void wait_for_input(const std::vector<int>& descriptors, Seconds timeout) {
  std::vector<pollfd> watched;
  for (const int descriptor : descriptors) watched.push_back({descriptor, POLLIN, 0});
  ::poll(watched.data(), watched.size(), static_cast<int>(1000 * timeout.count()));
}

std::string to_line(const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string line;
  if (!printer.PrintToString(message, &line)) throw RuntimeError("cannot print a message");
  if (line.ends_with(' ')) line.pop_back();
  return line;
}

std::string random_token() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

}  // namespace lockstep::launcher
