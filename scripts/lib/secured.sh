# shellcheck shell=bash disable=SC2154
# What `start --secured` adds to an instance: certificates of its own, and the settings that use them.

realm=BINWAKE.TEST
# A broker needs to know its realm, though it never asks the KDC.
# shellcheck disable=SC2034
secured_jvm=("-Djava.security.krb5.realm=$realm" -Djava.security.krb5.kdc=127.0.0.1)

# certify NAME AUTHORITY [EXTENSION]: writes NAME.pem and NAME.key. AUTHORITY is NAME for a root.
certify() {
  local signer=(-CA "$2.pem" -CAkey "$2.key" -addext basicConstraints=CA:FALSE)
  [[ $1 != "$2" ]] || signer=(-addext 'basicConstraints=critical,CA:TRUE')
  openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj "/CN=$1" \
    -keyout "$1.key" -out "$1.pem" "${signer[@]}" ${3:+-addext "$3"} 2>log ||
    die "could not make the certificate $1; it takes OpenSSL 3:"$'\n'"$(cat log)"
}

# The server trusts `ca`, which signs `server` and `client`. It does not know `other-ca` or its `stranger`.
make_certificates() (
  have openssl || conda_tool openssl openssl
  mkdir -p "$dir/tls"
  cd "$dir/tls" || exit
  certify ca ca
  certify other-ca other-ca
  certify server ca subjectAltName=IP:127.0.0.1
  certify client ca
  certify stranger other-ca
  cat server.key server.pem >keystore.pem
  # A container's server is another user.
  chmod a+r ./*
)

secured_mysql_arguments() {
  printf '%s\n' "--ssl-ca=$dir/tls/ca.pem" "--ssl-cert=$dir/tls/server.pem" "--ssl-key=$dir/tls/server.key"
}

# The plain listeners stay, for a super user: that is how tests grant rights and read topics.
# SCRAM-SHA-256 sessions are short, so that a changed password is asked for soon.
# A token is a JWT without a signature, and its session ends with it. `run_kdc` writes the keytab.
secured_kafka_properties() {
  local sasl=listener.name.sasl security=org.apache.kafka.common.security
  printf '%s\n' \
    listener.security.protocol.map=CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,SASL:SASL_SSL \
    ssl.keystore.type=PEM "ssl.keystore.location=$dir/tls/keystore.pem" \
    ssl.truststore.type=PEM "ssl.truststore.location=$dir/tls/ca.pem" \
    listener.name.tls.ssl.client.auth=required \
    sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER,GSSAPI \
    "$sasl.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_$user=\"$password\";" \
    "$sasl.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;" \
    "$sasl.scram-sha-512.sasl.jaas.config=$security.scram.ScramLoginModule required;" \
    "$sasl.scram-sha-256.connections.max.reauth.ms=2000" \
    "$sasl.oauthbearer.sasl.jaas.config=$security.oauthbearer.OAuthBearerLoginModule required \
unsecuredLoginStringClaim_sub=broker unsecuredValidatorRequiredScope=kafka;" \
    "$sasl.oauthbearer.connections.max.reauth.ms=3600000" \
    "$sasl.gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required isInitiator=false \
doNotPrompt=true useKeyTab=true storeKey=true keyTab=\"$dir/tls/broker.keytab\" principal=\"kafka/127.0.0.1@$realm\";" \
    "$sasl.gssapi.connections.max.reauth.ms=4000" sasl.kerberos.service.name=kafka \
    authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer \
    super.users=User:ANONYMOUS
}

# run_kdc FOLDER PORT USER BROKER_KEYTAB: becomes MIT's KDC on that loopback port, with tickets that
# last 12 s. FOLDER gets krb5.conf and user.keytab. With --install it only installs it.
run_kdc() {
  once kdc unpack_kdc
  [[ $1 != --install ]] || return 0
  local libraries=("$cache"/kdc/usr/lib/*-linux-gnu)
  export KRB5_CONFIG=$1/krb5.conf KRB5_KDC_PROFILE=/dev/null LD_LIBRARY_PATH=${libraries[0]}
  PATH=$cache/kdc/usr/sbin:$PATH
  cat >"$KRB5_CONFIG" <<TEXT
[libdefaults]
  default_realm = $realm
  dns_lookup_kdc = false
  dns_lookup_realm = false
  dns_canonicalize_hostname = false
  rdns = false
[realms]
  $realm = {
    kdc = 127.0.0.1:$2
    kdc_listen = 127.0.0.1:$2
    kdc_tcp_listen = 127.0.0.1:$2
    database_name = $1/principals
    key_stash_file = $1/stash
    max_life = 12s
  }
[dbmodules]
  db_module_dir = ${libraries[0]}/krb5/plugins/kdb
[logging]
  kdc = STDERR
TEXT
  kdb5_util create -s -P "$password"
  rm -f "$4"
  printf '%s\n' "addprinc -randkey $3" "ktadd -k $1/user.keytab $3" \
    'addprinc -randkey kafka/127.0.0.1' "ktadd -k $4 kafka/127.0.0.1" | kadmin.local -p admin
  exec krb5kdc -n
}

# With all of MIT's libraries, which must be of one release.
unpack_kdc() {
  have apt-get || die "Kerberos is tested with the KDC of Debian's packages, and apt-get is not on PATH"
  local packages=(krb5-kdc krb5-admin-server) libraries
  read_package_lists "MIT's KDC" "$1"
  mapfile -t libraries < <(apt-cache "${apt[@]:1}" depends "${packages[@]}" |
    grep -oP 'Depends: \Klib(k5|krb5|kadm5|kdb5|gss|ss2|verto)\S*' | sort -u)
  unpack_packages "${packages[@]}" "${libraries[@]}" "$(apt-cache "${apt[@]:1}" pkgnames libev4 | head -n 1)" "$1"
}
