//! The socket between the kerntap that calls sudo and the one under it.
//!
//! sudo closes descriptors, and its command line is public and logged. So the socket is found by name, and each end
//! checks who the other is.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use anyhow::{Result, anyhow};
use bincode::{Decode, Encode};
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sendmsg};

use crate::output::destination::Destination;

/// The first message. A pipe of signal numbers follows it, and then the descriptors.
#[derive(Encode, Decode)]
pub struct Handover {
    pub label: String,
    pub was_asked_for: bool,
    /// Whether the variables replace sudo's, or are added to them.
    pub is_whole_environment: bool,
    pub variables: Vec<(Vec<u8>, Vec<u8>)>,
    /// Where the user's `PATH` leads for the command.
    pub program: Option<Vec<u8>>,
    pub descriptors: Vec<RawFd>,
}

pub struct Link(UnixStream);

pub fn listen() -> io::Result<(String, UnixListener)> {
    let name = format!("kerntap-{:016x}", kerntap_trace::SourceId::fresh().0);
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    listener.set_nonblocking(true).map(|()| (name, listener))
}

impl Link {
    pub fn accept(listener: &UnixListener, user: u32) -> Option<Self> {
        Self::with(listener.accept().ok()?.0, user).ok()
    }

    pub fn connect(name: &str, user: u32) -> io::Result<Self> {
        Self::with(UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?, user)
    }

    fn with(stream: UnixStream, user: u32) -> io::Result<Self> {
        let is_expected = getsockopt(&stream, PeerCredentials)?.uid() == user;
        if is_expected { Ok(Self(stream)) } else { Err(io::Error::other("it belongs to another user")) }
    }

    pub fn send(&self, message: impl Encode) -> io::Result<()> {
        bincode::encode_into_std_write(message, &mut &self.0, bincode::config::standard())
            .map(drop)
            .map_err(io::Error::other)
    }

    pub fn receive<T: Decode<()>>(&self) -> io::Result<T> {
        let limited = bincode::config::standard().with_limit::<{ 64 << 20 }>();
        bincode::decode_from_std_read(&mut &self.0, limited)
            .map_err(|_| io::Error::other("the other kerntap process has exited"))
    }

    pub fn send_descriptor(&self, descriptor: RawFd) -> io::Result<()> {
        let rights = [ControlMessage::ScmRights(&[descriptor])];
        sendmsg::<()>(self.0.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::empty(), None)?;
        Ok(())
    }

    pub fn receive_descriptor(&self) -> io::Result<OwnedFd> {
        let (mut byte, mut room) = ([0], nix::cmsg_space!(RawFd));
        let mut data = [IoSliceMut::new(&mut byte)];
        let message = recvmsg::<()>(self.0.as_raw_fd(), &mut data, Some(&mut room), MsgFlags::MSG_CMSG_CLOEXEC)?;
        match message.cmsgs()?.next() {
            Some(ControlMessageOwned::ScmRights(list)) if list.len() == 1 => {
                // SAFETY: the kernel has just made the descriptor.
                Ok(unsafe { OwnedFd::from_raw_fd(list[0]) })
            }
            _ => Err(io::Error::other("a file descriptor was not received")),
        }
    }

    /// The same link, on a descriptor from `lowest` on.
    pub fn moved_to(self, lowest: RawFd) -> io::Result<Self> {
        Ok(Self(moved_to(self.0.into(), lowest)?.into()))
    }

    /// Has the other end write the trace.
    pub fn deliver(&self, trace: &mut File) -> Result<()> {
        let mut exchange = || {
            self.send(trace.metadata()?.len())?;
            io::copy(trace, &mut &self.0)?;
            self.receive::<Result<(), String>>()
        };
        exchange().map_err(|error| anyhow!("cannot transfer the trace: {error}"))?.map_err(|why| anyhow!(why))
    }

    /// Waits for [`Link::deliver`], or for the other end to close.
    pub fn take_delivery(&self, destination: &Destination) -> io::Result<()> {
        let mut trace = (&self.0).take(self.receive()?);
        let written = destination.write(|file| {
            io::copy(&mut trace, file)?;
            if trace.limit() == 0 { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
        });
        io::copy(&mut trace, &mut io::sink())?;
        self.send(written.map_err(|error| error.to_string()))
    }
}

pub fn moved_to(descriptor: OwnedFd, lowest: RawFd) -> io::Result<OwnedFd> {
    let copy = nix::fcntl::fcntl(&descriptor, nix::fcntl::FcntlArg::F_DUPFD_CLOEXEC(lowest))?;
    // SAFETY: the kernel has just made the descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}
