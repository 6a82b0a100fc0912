//! Looks names up as the host would after a change to its name servers or its hosts file. The C
//! library can ask only the servers that the host has now.

use hybrid_engine::rehearsal::Names;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, Question, RCODE, TYPE};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use tokio::{net::UdpSocket, time::timeout};

const PORT: u16 = 53;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Resolver(pub Names);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let names = self.0.clone();
        Box::pin(async move {
            let found = look_up(&names, name.as_str(), PORT).await;
            if found.is_empty() {
                return Err("the new name servers and hosts give no address for it".into());
            }
            Ok(Box::new(found.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

async fn look_up(names: &Names, name: &str, port: u16) -> Vec<IpAddr> {
    let listed = names
        .hosts
        .iter()
        .filter(|(host, _)| host.eq_ignore_ascii_case(name));
    let listed = Vec::from_iter(listed.map(|(_, address)| *address));
    if !listed.is_empty() {
        return listed;
    }
    let searched = names
        .search_list
        .iter()
        .map(|domain| format!("{name}.{domain}"));
    let mut servers = &names.servers[..];
    for candidate in Vec::from_iter([name.to_owned()].into_iter().chain(searched)) {
        for kind in [TYPE::A, TYPE::AAAA] {
            // As in the C library, only a failure leads to the next server. "No such name" is final.
            while let [server, others @ ..] = servers {
                let question = ask(SocketAddr::new(*server, port), &candidate, kind);
                match timeout(PATIENCE, question).await {
                    Ok(Some(found)) if found.is_empty() => break,
                    Ok(Some(found)) => return found,
                    _ => servers = others,
                }
            }
        }
    }
    Vec::new()
}

/// `None` if the server gives no answer, fails or refuses.
async fn ask(server: SocketAddr, name: &str, kind: TYPE) -> Option<Vec<IpAddr>> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(
        name.try_into().ok()?,
        kind.into(),
        CLASS::IN.into(),
        false,
    ));
    let any: IpAddr = if server.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    socket.connect(server).await.ok()?;
    socket.send(&query.build_bytes_vec().ok()?).await.ok()?;
    let mut buffer = vec![0; 4096];
    let length = socket.recv(&mut buffer).await.ok()?;
    let reply = Packet::parse(&buffer[..length])
        .ok()
        .filter(|reply| reply.id() == query.id())
        .filter(|reply| [RCODE::NoError, RCODE::NameError].contains(&reply.rcode()))?;
    let addresses = reply
        .answers
        .iter()
        .filter_map(|record| match &record.rdata {
            RData::A(v4) => Some(Ipv4Addr::from_bits(v4.address).into()),
            RData::AAAA(v6) => Some(Ipv6Addr::from_bits(v6.address).into()),
            _ => None,
        });
    Some(addresses.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use simple_dns::ResourceRecord;

    const KNOWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);

    async fn serve(socket: UdpSocket, code: RCODE) {
        let mut buffer = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
            let mut reply = Packet::parse(&buffer[..length]).unwrap().into_reply();
            let question = reply.questions[0].clone();
            *reply.rcode_mut() = code;
            if code == RCODE::NoError
                && question.qname.to_string() == "mirror.corp.example"
                && question.qtype == TYPE::A.into()
            {
                reply.answers.push(ResourceRecord::new(
                    question.qname,
                    CLASS::IN,
                    60,
                    RData::A(KNOWN.into()),
                ));
            }
            socket
                .send_to(&reply.build_bytes_vec().unwrap(), client)
                .await
                .unwrap();
        }
    }

    #[tokio::test]
    async fn only_a_server_that_fails_is_passed_over() {
        for (code, is_found) in [(RCODE::NameError, false), (RCODE::Refused, true)] {
            let second = UdpSocket::bind("127.0.0.2:0").await.unwrap();
            let port = second.local_addr().unwrap().port();
            let first = UdpSocket::bind(("127.0.0.3", port)).await.unwrap();
            let servers = [&first, &second].map(|socket| socket.local_addr().unwrap().ip());
            let names = Names {
                servers: servers.into(),
                ..Names::default()
            };
            tokio::spawn(serve(first, code));
            tokio::spawn(serve(second, RCODE::NoError));
            let found = look_up(&names, "mirror.corp.example", port).await;
            assert_eq!(found == [KNOWN], is_found);
        }
    }

    #[tokio::test]
    async fn asks_the_hosts_and_then_each_server_with_the_search_list() {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let server = socket.local_addr().unwrap();
        tokio::spawn(serve(socket, RCODE::NoError));
        let mut names = Names {
            servers: vec![server.ip()],
            hosts: vec![("Listed".into(), server.ip())],
            search_list: Vec::new(),
        };
        assert_eq!(
            look_up(&names, "listed", server.port()).await,
            [server.ip()]
        );
        assert_eq!(
            look_up(&names, "mirror.corp.example", server.port()).await,
            [KNOWN]
        );
        assert!(look_up(&names, "mirror", server.port()).await.is_empty());
        names.search_list = vec!["other.example".into(), "corp.example".into()];
        assert_eq!(look_up(&names, "mirror", server.port()).await, [KNOWN]);
    }
}
