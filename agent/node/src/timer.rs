//! A sleep that ends in one wake-up. Tokio's own goes down its timer wheel in up to four.

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::{io, os::fd::AsFd, time::Duration};
use tokio::net::unix::pipe::Receiver;

/// Zero would disarm the timer.
const SHORTEST: Duration = Duration::from_millis(1);

pub struct Timer {
    timer: TimerFd,
    expiries: Receiver,
}

impl Timer {
    pub fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        let expiries = Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?;
        Ok(Self { timer, expiries })
    }

    /// Setting the timer forgets the expiry of a sleep that was cut short.
    pub async fn sleep(&self, delay: Duration) -> io::Result<()> {
        let expiration = Expiration::OneShot(delay.max(SHORTEST).into());
        self.timer.set(expiration, TimerSetTimeFlags::empty())?;
        loop {
            self.expiries.readable().await?;
            match self.expiries.try_read(&mut [0; size_of::<u64>()]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read.map(drop),
            }
        }
    }
}

/// For work that waits for minutes. `None` if it has not ended in time.
pub async fn within<T>(patience: Duration, work: impl Future<Output = T>) -> io::Result<Option<T>> {
    let timer = Timer::new()?;
    tokio::select! {
        done = work => Ok(Some(done)),
        slept = timer.sleep(patience) => slept.map(|()| None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Instant;
    use tokio::time::timeout;

    const PATIENCE: Duration = Duration::from_secs(30);

    #[tokio::test]
    async fn a_sleep_of_no_time_ends() {
        let timer = Timer::new().unwrap();
        let slept = timeout(PATIENCE, timer.sleep(Duration::ZERO)).await;
        slept.unwrap().unwrap();
    }

    #[tokio::test]
    async fn only_work_that_does_not_end_is_given_up() {
        assert_eq!(within(PATIENCE, async { 7 }).await.unwrap(), Some(7));
        let endless = within(SHORTEST, std::future::pending::<()>());
        assert_eq!(timeout(PATIENCE, endless).await.unwrap().unwrap(), None);
    }

    #[tokio::test]
    async fn an_abandoned_sleep_does_not_shorten_the_next() {
        let timer = Timer::new().unwrap();
        tokio::select! {
            biased;
            _ = timer.sleep(SHORTEST) => {}
            () = async {} => {}
        }
        let _ = timeout(PATIENCE, timer.expiries.readable()).await;
        let (started, delay) = (Instant::now(), Duration::from_millis(50));
        timer.sleep(delay).await.unwrap();
        assert!(started.elapsed() >= delay);
    }
}
