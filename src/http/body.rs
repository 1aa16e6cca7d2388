//! The bodies of requests and replies as they flow through weir: timed, read ahead, and observed.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use tokio::time::Sleep;

use super::error::ProxyError;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, BoxError>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into())
        .map_err(|never| match never {})
        .boxed_unsync()
}

/// A body that fails once it has been silent for too long. Its opening can be read and put back.
pub struct Watched {
    inner: Incoming,
    /// The chunks that were put back, which are read before any more of `inner`.
    unread: VecDeque<Bytes>,
    has_ended: bool,
    /// The longest silence that is allowed.
    idle: Duration,
    /// The timer of the current silence. A body that never has to wait makes none.
    silence: Option<Pin<Box<Sleep>>>,
    /// Dropped with the body.
    _guard: Option<Box<dyn Send + Sync>>,
}

impl Watched {
    pub fn new(inner: Incoming, idle: Duration) -> Self {
        Self {
            inner,
            unread: VecDeque::new(),
            has_ended: false,
            idle,
            silence: None,
            _guard: None,
        }
    }

    /// Keeps `guard` for as long as the body lasts.
    pub fn holding(mut self, guard: Option<impl Send + Sync + 'static>) -> Self {
        if let Some(guard) = guard {
            self._guard = Some(Box::new(guard));
        }
        self
    }

    /// The next chunk of data, or `None` at the end. Trailers are skipped.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, ProxyError> {
        while let Some(frame) = self.frame().await {
            if let Ok(chunk) = frame?.into_data() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// Reads to the end. A body over `limit` is put back and gives `None`.
    pub async fn whole(&mut self, limit: usize) -> Result<Option<Bytes>, ProxyError> {
        let mut chunks = Vec::new();
        let mut length = 0;
        while let Some(chunk) = self.chunk().await? {
            length += chunk.len();
            chunks.push(chunk);
            if length > limit {
                self.put_back(chunks);
                return Ok(None);
            }
        }
        Ok(Some(if chunks.len() == 1 {
            chunks.swap_remove(0)
        } else {
            chunks.concat().into()
        }))
    }

    /// Reads the rest in the background, for at most `time`, and throws it away.
    pub fn discard(mut self, time: Duration) {
        tokio::spawn(tokio::time::timeout(time, async move {
            while let Ok(Some(_)) = self.chunk().await {}
        }));
    }

    pub fn put_back(&mut self, chunks: Vec<Bytes>) {
        for chunk in chunks.into_iter().rev() {
            if !chunk.is_empty() {
                self.unread.push_front(chunk);
            }
        }
    }

    /// A body that tells `observe` what passes. The observer is dropped with the body.
    pub fn observed(self, observe: impl FnMut(Passing<'_>) + Send + Unpin + 'static) -> Body {
        Observed {
            body: self,
            observe,
        }
        .boxed_unsync()
    }
}

/// An event in the life of an observed body.
pub enum Passing<'a> {
    Chunk(&'a Bytes),
    /// A body that announced its length may be dropped without this.
    End,
    /// The body broke off or fell silent.
    Break,
}

struct Observed<F> {
    body: Watched,
    observe: F,
}

impl<F: FnMut(Passing<'_>) + Unpin> HttpBody for Observed<F> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match &frame {
            Some(Ok(frame)) => {
                if let Some(chunk) = frame.data_ref() {
                    (self.observe)(Passing::Chunk(chunk));
                }
            }
            Some(Err(_)) => (self.observe)(Passing::Break),
            None => (self.observe)(Passing::End),
        }
        Poll::Ready(frame.map(|frame| Ok(frame?)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl HttpBody for Watched {
    type Data = Bytes;
    type Error = ProxyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ProxyError>>> {
        if let Some(chunk) = self.unread.pop_front() {
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        if self.has_ended {
            return Poll::Ready(None);
        }
        if let Poll::Ready(frame) = Pin::new(&mut self.inner).poll_frame(context) {
            self.silence = None;
            self.has_ended = frame.is_none();
            return Poll::Ready(frame.map(|frame| {
                frame.map_err(|error| ProxyError::BadReply(format!("it broke off: {error}")))
            }));
        }
        let idle = self.idle;
        let silence = self
            .silence
            .get_or_insert_with(|| Box::pin(tokio::time::sleep(idle)));
        ready!(silence.as_mut().poll(context));
        let error = ProxyError::Timeout(format!("its reply was silent for {idle:?}"));
        Poll::Ready(Some(Err(error)))
    }

    fn is_end_stream(&self) -> bool {
        self.unread.is_empty() && (self.has_ended || self.inner.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let unread = self
            .unread
            .iter()
            .map(|chunk| chunk.len() as u64)
            .sum::<u64>();
        let rest = if self.has_ended {
            Some(0)
        } else {
            self.inner.size_hint().exact()
        };
        rest.map_or_else(SizeHint::default, |rest| {
            SizeHint::with_exact(rest + unread)
        })
    }
}
