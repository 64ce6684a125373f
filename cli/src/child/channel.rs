//! The socket between `rollkeep` and the supervisor, which is the supervisor's standard input.
//!
//! The first message carries the standard input for the command. Each later byte is a [`Message`].
//! The socket closes when `rollkeep` wants the command ended, or is gone. The supervisor sends one
//! byte back if it ended a suspended command.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    cmsg_space,
    io::{FdFlags, fcntl_setfd},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
    process::Signal,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// No signal has one of these numbers.
const HOLD: u8 = 254;
const RELEASE: u8 = 255;

/// What `rollkeep` tells the supervisor.
pub enum Message {
    /// `rollkeep` has received this signal.
    Received(Signal),
    /// Pass no signal on until `Release`.
    Hold,
    Release,
}

/// `rollkeep`'s end.
pub struct ToSupervisor(UnixStream);

impl ToSupervisor {
    /// Returns this end and the supervisor's end.
    pub fn open(stdin: BorrowedFd) -> io::Result<(Self, OwnedFd)> {
        let (own, supervisor_end) = UnixStream::pair()?;
        let files = [stdin];
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(&own, &[IoSlice::new(&[0])], &mut attached, SendFlags::empty())?;
        own.set_nonblocking(true)?;
        Ok((Self(own), supervisor_end.into()))
    }

    pub fn send(&mut self, message: Message) {
        let byte = match message {
            Message::Received(Signal::CHILD) => None,
            Message::Received(signal) => u8::try_from(signal.as_raw()).ok(),
            Message::Hold => Some(HOLD),
            Message::Release => Some(RELEASE),
        };
        // This fails only if the supervisor has ended, or has hundreds of signals still to read.
        let _ = byte.map(|byte| self.0.write(&[byte]));
    }

    pub fn close(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }

    /// Whether the supervisor ended a suspended command. Call it after the supervisor has exited.
    pub fn was_suspended_too_long(&mut self) -> bool {
        self.0.read_exact(&mut [0]).is_ok()
    }
}

/// The supervisor's end.
pub struct ToParent(tokio::net::UnixStream);

impl ToParent {
    /// Returns this end and the command's standard input.
    pub fn accept() -> io::Result<(Self, OwnedFd)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut attached, RecvFlags::empty())?;
        let stdin = attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        let stdin = stdin.ok_or_else(|| io::Error::other("standard input was not handed over"))?;
        fcntl_setfd(&stdin, FdFlags::CLOEXEC)?;
        socket.set_nonblocking(true)?;
        Ok((Self(tokio::net::UnixStream::from_std(socket)?), stdin))
    }

    /// The next message, or `None` once the socket is closed. Cancel-safe.
    pub async fn next(&mut self) -> Option<Message> {
        match self.0.read_u8().await.ok()? {
            HOLD => Some(Message::Hold),
            RELEASE => Some(Message::Release),
            number => Signal::from_named_raw(number.into()).map(Message::Received),
        }
    }

    pub async fn report_suspended_too_long(&mut self) {
        let _ = self.0.write_u8(0).await;
    }
}
